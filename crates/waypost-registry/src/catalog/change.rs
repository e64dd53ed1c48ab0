use waypost_core::Name;
use waypost_core::api::Cause;

use crate::model::{InstanceKey, Node, Owner, Record};

/// One step that a command comes down to.
#[derive(Debug)]
pub(crate) struct Change {
    pub edit: Edit,
    pub significance: Significance,
}

/// A whole record is written or deleted, so a store needs to know nothing of commands.
#[derive(Debug)]
pub(crate) enum Edit {
    PutInstance(Record),
    RemoveInstance(InstanceKey),
    PutNode(Node),
    RemoveNode(Name),
}

#[derive(Debug)]
pub(crate) enum Significance {
    /// Only a check's output differs. It is not stored, takes no index and wakes nobody.
    Output,
    /// It follows from another change, which tells the story.
    Consequence,
    /// It goes into history, with these particulars.
    Event(Cause, String),
}

impl Edit {
    pub fn owner(&self) -> Owner {
        match self {
            Self::PutInstance(record) => Owner::Instance(record.key.clone()),
            Self::RemoveInstance(key) => Owner::Instance(key.clone()),
            Self::PutNode(node) => Owner::Node(node.name.clone()),
            Self::RemoveNode(name) => Owner::Node(name.clone()),
        }
    }

    pub fn because(self, cause: Cause, detail: impl Into<String>) -> Change {
        Change { edit: self, significance: Significance::Event(cause, detail.into()) }
    }

    pub fn in_consequence(self) -> Change {
        Change { edit: self, significance: Significance::Consequence }
    }
}
