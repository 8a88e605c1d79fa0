"""Reading servers, and accepting requests to change them."""
