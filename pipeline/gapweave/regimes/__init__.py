"""The clustering policy of both passes: scaling, how many regimes there are, their ids, and outliers."""
