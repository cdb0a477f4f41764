"""One class for each type of task: it checks the task, builds its args and records it."""
