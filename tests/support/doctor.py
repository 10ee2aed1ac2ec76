"""What one feature tells `kthulu doctor` about a project."""

from kthulu.app.session import idle_services
from kthulu.config.load import SettingsSources


def services_in(project, **settings):
    return idle_services(project, SettingsSources(project, settings=settings))


def findings(feature, project, **settings):
    return list(feature.findings(services_in(project, **settings)))
