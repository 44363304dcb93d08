"""What `vedette init` needs: the machine's sources of traffic, the services' account and units, and checks of them."""

from pathlib import Path

SYSTEM_CONFIG = Path("/etc/vedette/vedette.toml")
