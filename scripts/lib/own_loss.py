"""A user's own loss, for the benchmark: the stock one, but its Python runs at every update."""


def squared(prediction, target):
    return (prediction - target) ** 2
