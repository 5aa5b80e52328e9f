"""Reading numbers out of text, for the formats that are text."""
