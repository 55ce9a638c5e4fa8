"""Calendars, frequency inference and the choice of the forecast origin."""
