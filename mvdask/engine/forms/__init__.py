"""The forms in which a view can be fitted. All give the same result, and differ in what they hold and cost."""

from mvdask.engine.forms.base import Form
from mvdask.engine.forms.direct import Direct
from mvdask.engine.forms.estimator import Estimator
from mvdask.engine.forms.gram import Gram
from mvdask.engine.forms.shared import Shared
from mvdask.engine.forms.tall import Tall
from mvdask.engine.forms.tiled import Tiled
from mvdask.engine.forms.working_set import WorkingSet

# In the order in which the planner tries them.
FORMS: dict[str, Form] = {
    form.name: form for form in (Direct(), Tall(), Shared(), Gram(), Tiled(), WorkingSet(), Estimator())
}
