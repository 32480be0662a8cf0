"""Which sensors are failing, which rows are outliers, and how a store is doing."""
