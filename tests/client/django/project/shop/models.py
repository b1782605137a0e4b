from django.contrib.contenttypes.fields import GenericForeignKey
from django.core.validators import RegexValidator
from django.db import models
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy


class Customer(models.Model):
    name = models.CharField(gettext_lazy("name"), max_length=50, validators=[RegexValidator(r"\w+")])
    friends = models.ManyToManyField("self")
    photo = models.FileField(blank=True)

    def discount(self):
        return 1


class Orders(models.QuerySet):
    def open(self):
        return self.filter(state=Order.State.OPEN)


class Order(models.Model):
    class State(models.TextChoices):
        OPEN = "open", gettext_lazy("Open")

    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    state = models.CharField(max_length=10, choices=State, default=State.OPEN)
    cents = models.IntegerField(default=100)
    objects = Orders.as_manager()

    class Meta:
        ordering = ("pk",)
        indexes = (models.Index(fields=["state"]),)
        constraints = (models.CheckConstraint(condition=models.Q(cents__gte=0), name="not_negative"),)

    @cached_property
    def due(self):
        return self.cents - self.customer.discount()


class Note(models.Model):
    customer = models.OneToOneField(Customer, models.CASCADE)
    content_type = models.ForeignKey("contenttypes.ContentType", models.CASCADE)
    object_id = models.IntegerField()
    about = GenericForeignKey()
