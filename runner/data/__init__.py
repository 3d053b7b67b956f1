"""From stored features and supervision to minibatches."""
