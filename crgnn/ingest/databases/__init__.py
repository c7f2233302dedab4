"""From a database's keys and dates to a schema."""
