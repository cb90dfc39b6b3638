//! Takes up a session: its history under today's rules, and the calls that were approved since.

use super::{Agent, Conversation, prompt, screen};
use crate::context::{History, standing};
use crate::event::{Approval, Author, ClassifiedBy, Content, Event, Payload, ToolStatus};
use crate::message::Call;
use crate::outcome::Ending;

pub struct Earlier {
    pub events: Vec<Event>,
    /// Of the session's runs on this machine that `events` do not hold. They share its budget.
    pub forks: Vec<Event>,
    pub approved: Vec<Approved>,
}

pub struct Approved {
    pub call: Call,
    pub approval: Approval,
    /// The diff that the approver saw.
    pub shown: Option<String>,
}

impl Agent<'_> {
    pub(super) async fn take_up(&self, conversation: &mut Conversation, earlier: Earlier) -> Result<(), Ending> {
        let Earlier { mut events, forks, approved } = earlier;
        self.tools.model.spending.carry(&events);
        self.tools.model.spending.carry_forks(&forks);
        if let Some(by) = self.classified(&events) {
            self.tools.screen.mark_sensitive(by)?;
        }
        if self.tools.recorder.is_sensitive() && !self.tools.screen.has_local_model {
            return Err(Ending::Blocked(format!("the session holds classified text; {}", screen::NO_LOCAL_MODEL)));
        }
        let (redactor, mut unchanged) = (self.tools.recorder.redactor(), true);
        for content in events.iter_mut().filter_map(|event| event.content.as_mut()) {
            unchanged &= content.opaque.take_if(|opaque| !redactor.may_store(opaque)).is_none();
            unchanged &= redactor.content(content).is_empty();
        }
        self.tools.recorder.transcript_may_leave.set(unchanged);
        // Of a sub-agent, only its answer was ever in this conversation.
        let own: Vec<_> = standing(&events).into_iter().filter(|event| event.parent_call_id.is_none()).collect();
        conversation.history = History::restore(&own);
        conversation.shaped_up_to = conversation.history.messages().len();
        for approved @ Approved { call, approval, .. } in &approved {
            self.tools.interrupt.check()?;
            self.tools.recorder.record(Payload::ApprovalGranted(approval.clone()), None)?;
            let mut note = prompt::approved(call);
            note.truncate(note.floor_char_boundary(self.tools.settings.output_limit));
            conversation.tell(self.tools.recorder, Author::Runner, note)?;
            conversation.history.apply(&self.tools.pass(call, Some(approved)).await?);
        }
        Ok(())
    }

    /// What today's classification finds in the record, or in the files that were read into it.
    fn classified(&self, events: &[Event]) -> Option<ClassifiedBy> {
        let (classifier, workspace) = (self.tools.screen.classifier, self.tools.workspace);
        let mut path = None;
        events.iter().find_map(|event| {
            match event.payload {
                Payload::ToolCall { .. } => {
                    path = event.content.as_ref().and_then(|content| content.arguments.as_ref()?["path"].as_str());
                }
                Payload::ToolResult { status: ToolStatus::Ok, .. } => {
                    let by = path.and_then(|path| screen::file(classifier, workspace, &workspace.locate(path)));
                    if by.is_some() {
                        return by;
                    }
                }
                _ => {}
            }
            let Content { text, arguments, .. } = event.content.as_ref()?;
            let values = arguments.iter().filter_map(|arguments| arguments.as_object()).flat_map(|all| all.values());
            text.as_deref()
                .into_iter()
                .chain(values.filter_map(|value| value.as_str()))
                .find_map(|text| classifier.text(text))
        })
    }
}
