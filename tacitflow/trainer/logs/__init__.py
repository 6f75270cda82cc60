"""What a run tells its user: the terminal, the log files and TensorBoard."""
