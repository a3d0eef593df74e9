"""Written SQL, where the ORM would cost too much. A statement on user data names its end user."""
