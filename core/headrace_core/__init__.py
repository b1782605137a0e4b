"""Values, plans, flows and messages: everything that needs no store and no clock."""
