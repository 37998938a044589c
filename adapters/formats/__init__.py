"""What files hold: `containers` reads bytes, `weights` finds layers, and `configs` reads settings."""
