"""The pages for end users: the landing page and the chat."""
