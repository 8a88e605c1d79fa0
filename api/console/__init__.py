"""The console proxy, between browsers and hosts."""
