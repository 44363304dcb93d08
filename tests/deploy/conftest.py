from tests.sensor.conftest import hosts, root

__all__ = ["hosts", "root"]
