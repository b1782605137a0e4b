"""The pages, and the forms that they post."""

from headrace.ui.pages import answering, bulk_steering, operations, run, runs, schedules, signing_in, starting

ROUTES = [
    route
    for each in (runs, bulk_steering, answering, run, starting, schedules, operations, signing_in)
    for route in each.ROUTES
]
