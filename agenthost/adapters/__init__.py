"""One adapter per framework, each imported only when an agent of its kind is registered."""
