"""Puts executions through many processes while those and the database fail, and checks that nothing went wrong."""
