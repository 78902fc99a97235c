"""Series whose seasons and causes are known."""

import numpy as np
import pandas as pd

SETTINGS = {"target": "units", "time": "day", "series": "store", "horizon": 4, "known": "price"}
QUICK = SETTINGS | {"trials": 1, "epochs": 8, "hidden": [16]}


def store_sales(stores=6, days=120, seed=0):
    """Daily sales with a weekly season, which rise when the price falls. Visits follow them."""
    rng, parts = np.random.default_rng(seed), []
    for store in range(stores):
        price = rng.choice([1.0, 0.8], days, p=[0.7, 0.3])
        week = 1 + 0.4 * np.sin(2 * np.pi * (np.arange(days) + store) / 7)
        units = (store + 2) * week * (3 - 2 * price) * rng.normal(1, 0.02, days)
        columns = {
            "store": f"s{store:02}",
            "day": pd.date_range("2023-01-02", periods=days),
            "units": units.round(3),
            "price": price,
            "visits": (units * rng.normal(3, 0.3, days)).round(1),
            "region": ["north", "south"][store % 2],
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def with_future(frame, days):
    """The last `days` as periods to come: with their prices, and with no sales or visits."""
    later = frame["day"] > frame["day"].max() - pd.Timedelta(days=days)
    return frame.assign(units=frame["units"].mask(later), visits=frame["visits"].mask(later))
