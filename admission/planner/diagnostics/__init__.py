"""Why a job waits, and how full and how sound the queues and pools are. Nothing here changes any state."""
