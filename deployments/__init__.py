"""Work pool, schedules and triggers."""
