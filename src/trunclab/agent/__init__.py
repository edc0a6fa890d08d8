"""Networks, replay, the TD target and the update. Seeds are the first axis of every tensor."""
