"""One execution of a handler: its permit, its deadline, its parking and its threads, and the base of every effect."""
