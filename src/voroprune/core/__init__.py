"""Collections and other plain values, which every layer above uses."""
