"""What reads a row or a text: the `Backbone` protocol, and one module for each kind."""
