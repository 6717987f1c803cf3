"""Reading, checking, copying and re-projecting a whole log, in bounded memory."""
