"""`tidegate web`: a read-only page over the commands' reports. static/ has what the browser runs."""
