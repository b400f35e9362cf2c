"""`plot`: vectors of words or records, laid out in the plane on one HTML page."""
