"""Everything that meets the outside: databases, the command line, the web, other engines."""
