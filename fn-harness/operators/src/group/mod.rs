//! `GroupByKey`, in two forms: one for windows that fire once, and one for any trigger.

mod emit;
mod single_pane;
mod triggered;

use std::sync::Arc;

use sponge_operator::Operator;
use sponge_plan::Group;

use self::single_pane::SinglePaneGroup;
use self::triggered::TriggeredGroup;
use crate::context::TaskContext;

pub(crate) use self::single_pane::BufferedBatches;

pub(crate) fn new_group(task: Arc<TaskContext>, group: Arc<Group>) -> Box<dyn Operator> {
    if single_pane::applies(&group, task.plan.bounded) {
        Box::new(SinglePaneGroup::new(task, group))
    } else {
        Box::new(TriggeredGroup::new(task, group))
    }
}
