"""Runs existing Dramatiq actors on Headrace: `dramatiq.set_broker(headrace.dramatiq.Broker(app))`."""

from headrace.dramatiq.broker import Broker

__all__ = ["Broker"]
