"""What each statement of the user's code binds, changes and risks. Nothing here runs any of it."""
