"""What the commands do. Modules that use models can be imported only inside `session.database()`."""
