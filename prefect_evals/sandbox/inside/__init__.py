"""What runs in a sandbox. It imports only the standard library, since every program is a fork of it."""
