from policies.models.account import Account
from policies.models.audit import AuditEntry
from policies.models.failed_sign_in import FailedSignIns as FailedSignIns
from policies.models.key import ApiKey, SignInLink
from policies.models.policy import AccessPolicy, RatePolicy
from policies.models.revision import Revision

__all__ = ["AccessPolicy", "Account", "ApiKey", "AuditEntry", "RatePolicy", "Revision", "SignInLink"]
