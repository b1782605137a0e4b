from django.core.mail import send_mail

import headrace as hr
from headrace.django import app
from newsletter.models import Subscriber


@app.action(retry=hr.Retry(attempts=10, initial=1, max_delay=30))
def welcome(email: str) -> None:
    send_mail("Welcome", "Thank you for subscribing.", None, [Subscriber.objects.get(email=email).email])


@app.action
def deliver(subscriber: int, subject: str) -> None:
    send_mail(subject, "Here is the news.", None, [Subscriber.objects.get(pk=subscriber).email])


@app.action
async def subscribers() -> list[int]:
    return [key async for key in Subscriber.objects.values_list("pk", flat=True)]


@app.flow
def send_issue(subject: str) -> list[None]:
    return hr.each(subscribers(), lambda subscriber: deliver(subscriber, subject))
