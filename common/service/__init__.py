"""Running a daemon as a process."""
