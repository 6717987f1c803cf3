from django.contrib.auth.views import LoginView
from django.urls import include, path
from orders import views

urlpatterns = [
    path("", views.place_order),
    path("orders/<int:number>/pay", views.pay, name="pay"),
    path("login/", LoginView.as_view(), name="login"),
    path("ledger/", include("rerun_ledger.django.urls")),
]
