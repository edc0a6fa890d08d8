"""A user's own loss, for the benchmark: the stock one, but run as written."""


def squared(prediction, target):
    return (prediction - target) ** 2
