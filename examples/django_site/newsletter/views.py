from django import forms
from django.db import IntegrityError, transaction
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

import headrace as hr
from headrace.django import app
from newsletter.models import Subscriber
from newsletter.tasks import send_issue, welcome


class SubscribeForm(forms.Form):
    email = forms.EmailField(max_length=254)


def home(request):
    return render(request, "newsletter/home.html")


@require_POST
def subscribe(request):
    form = SubscribeForm(request.POST)
    if not form.is_valid():
        return HttpResponse("That is not an email address.", status=400)
    try:
        with transaction.atomic():
            welcome.start(form.cleaned_data["email"])  # sent on commit, so the worker finds the row
            Subscriber.objects.create(email=form.cleaned_data["email"])
    except IntegrityError:  # The rollback has dropped the start, so nobody is welcomed twice.
        return HttpResponse("You have subscribed already.", status=409)
    return redirect("home")


@require_POST
def publish(request):
    return redirect("progress", send_issue.start(request.POST.get("subject", "News")).id)


def progress(request, run_id):
    try:
        run = app.client.get(run_id)
    except hr.HeadraceError as error:
        if error.code == "run_not_found":
            raise Http404 from None
        raise
    status = run.status()
    sent, total = next((node.progress for node in run.nodes() if node.kind == "each" and node.progress), (0, 0))
    return render(request, "newsletter/progress.html", {"status": status, "sent": int(sent), "total": int(total or 0)})
