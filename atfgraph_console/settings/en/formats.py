"""How the admin writes a time."""

DATETIME_FORMAT = "Y-m-d H:i:s"
