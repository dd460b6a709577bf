"""Where work runs: in this process or on Ray. Resuming, checkpoints and the training loop are the same for both."""
