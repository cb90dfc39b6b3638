//! Takes up a session: its history under today's rules, and the calls that were approved since.

use super::{Agent, Conversation, Shared, prompt};
use crate::context::{History, standing};
use crate::evidence::event::{Author, ClassifiedBy, Content, Event, Payload, ToolStatus};
use crate::outcome::Ending;
use crate::resume::{Approved, Earlier};
use crate::session::screen;

impl Agent<'_> {
    pub(super) async fn take_up(&self, conversation: &mut Conversation, earlier: Earlier) -> Result<(), Ending> {
        let Earlier { mut events, forks, approved } = earlier;
        self.shared.model_gate.charge_earlier(&events, &forks);
        self.screen_anew(&mut events)?;
        self.shared.tool_gate.take_up_findings(&events);
        // Of a sub-agent, only its answer was ever in this conversation.
        let own: Vec<_> = standing(&events).into_iter().filter(|event| event.parent_call_id.is_none()).collect();
        conversation.history = History::restore(&own);
        conversation.shaped_up_to = conversation.history.messages().len();
        for approved in &approved {
            self.perform(approved, conversation).await?;
        }
        Ok(())
    }

    /// Applies today's classification and redaction.
    fn screen_anew(&self, events: &mut [Event]) -> Result<(), Ending> {
        let Shared { recorder, screen, .. } = *self.shared;
        if let Some(by) = self.classified(events) {
            screen.mark_sensitive(by)?;
        }
        if recorder.is_sensitive() && !screen.has_local_model {
            return Err(Ending::Blocked(format!("the session holds classified text; {}", screen::NO_LOCAL_MODEL)));
        }
        let mut unchanged = true;
        for Event { payload, content, .. } in events {
            let Some(content) = content else { continue };
            if matches!(payload, Payload::AssistantMessage { .. }) {
                recorder.redactor().note_reply(content);
            }
            unchanged &= content.opaque.take_if(|opaque| !recorder.redactor().may_store(opaque)).is_none();
            unchanged &= recorder.redactor().content(content).is_empty();
        }
        recorder.transcript_may_leave.set(unchanged);
        Ok(())
    }

    async fn perform(&self, approved: &Approved, conversation: &mut Conversation) -> Result<(), Ending> {
        let Shared { recorder, tool_gate, settings, interrupt, .. } = *self.shared;
        interrupt.check()?;
        recorder.record(Payload::ApprovalGranted(approved.approval.clone()), None)?;
        let mut note = prompt::approved(&approved.call);
        note.truncate(note.floor_char_boundary(settings.output_limit));
        conversation.tell(recorder, Author::Runner, note)?;
        conversation.history.apply(&tool_gate.pass(&approved.call, Some(approved), self.requester()).await?);
        Ok(())
    }

    /// What today's classification finds in the record, or in the files that were read into it.
    fn classified(&self, events: &[Event]) -> Option<ClassifiedBy> {
        let (classifier, workspace) = (self.shared.screen.classifier, &self.shared.tool_gate.workbench().workspace);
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
            text.as_deref()
                .into_iter()
                .chain(screen::texts_in(arguments.as_ref()))
                .find_map(|text| classifier.text(text))
        })
    }
}
