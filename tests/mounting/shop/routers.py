class EverythingInDefault:
    """As a project with a replica has. It knows nothing of agenthost."""

    def db_for_write(self, model, **hints):
        return "default"

    db_for_read = db_for_write

    def allow_migrate(self, db, app_label, **hints):
        return True
