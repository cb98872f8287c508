"""The model providers' formats. No other package knows them."""
