"""Starting the processes that run a job."""
