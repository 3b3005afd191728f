"""What every model of a series shares: forecasts, backtests, residuals and their plots."""
