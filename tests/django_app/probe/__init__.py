"""An app that the tests add to the example project. Its own tests run there, not here."""
