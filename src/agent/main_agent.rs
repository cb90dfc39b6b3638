//! What surrounds the loop of the session's own agent: its instructions, its prompt and the session's hooks.

use super::model_gate::CLOSING_ROOM;
use super::{Acceptance, Agent, Conversation, JobContext, Role, Shared, prompt};
use crate::evidence::event::{Author, Purpose};
use crate::hooks::{self, Occasion};
use crate::outcome::{Ending, Stopped};
use crate::resume::Earlier;
use crate::session::screen::NO_LOCAL_MODEL;

impl<'a> Agent<'a> {
    pub fn main(shared: &'a Shared<'a>, acceptance: &'a Acceptance) -> Self {
        Self { shared, role: Role::Main, acceptance }
    }

    /// Returns the model's answer, or the reason why there is none. `indexes` lists memory, agents and skills.
    pub async fn run(
        &self,
        indexes: &str,
        prompt: String,
        about: &[JobContext],
        earlier: Option<Earlier>,
    ) -> Result<String, Stopped> {
        let Shared { recorder, screen, briefing, tool_gate, hooks, .. } = *self.shared;
        let duty = if tool_gate.takes_findings() { prompt::FINDINGS } else { "" };
        let mut system = [prompt::ROLE, duty, briefing, indexes].concat();
        for (what, text) in [("the instructions hold", &system), ("the prompt holds", &prompt)] {
            if !screen.admits(text)? {
                return Err(Ending::Blocked(format!("{what} classified text; {NO_LOCAL_MODEL}")).into());
            }
        }
        recorder.redactor().text(&mut system);
        let mut conversation = Conversation::new(Purpose::Turn, system, tool_gate.offered(self.role));
        conversation.room_after_answer = if self.acceptance.check.is_some() { 0 } else { CLOSING_ROOM };
        let session = async {
            let ended = match self.begin(&mut conversation, prompt, about, earlier).await {
                Ok(()) => self.work_to_the_end(&mut conversation).await,
                Err(ending) => Err(ending.into()),
            };
            // The run's ending is settled, whatever becomes of these hooks.
            let _ = self.hooks().fire(Occasion::SessionEnd).await;
            ended
        };
        hooks.beside_async_hooks(Box::pin(session)).await
    }

    async fn work_to_the_end(&self, conversation: &mut Conversation) -> Result<String, Stopped> {
        let answer = self.work(conversation).await?;
        // A passed check outweighs the model's word, and after a refusal the run is not green anyway.
        if self.acceptance.check.is_some() || self.shared.recorder.has_refusals() {
            return Ok(answer);
        }
        match self.shared.model_gate.confirm(conversation.history.task(), &answer, self.hooks()).await {
            Ok(()) => Ok(answer),
            Err(ending) => Err(Stopped { ending, answer: Some(answer) }),
        }
    }

    async fn begin(
        &self,
        conversation: &mut Conversation,
        prompt: String,
        about: &[JobContext],
        earlier: Option<Earlier>,
    ) -> Result<(), Ending> {
        let (recorder, resumed) = (self.shared.recorder, earlier.is_some());
        if let Some(earlier) = earlier {
            self.take_up(conversation, earlier).await?;
        }
        if self.shared.tool_gate.takes_findings() {
            recorder.keep_findings([]);
        }
        let mut context = self.hooks().fire(Occasion::SessionStart { resumed }).await?.context;
        about.iter().try_for_each(|part| self.tell_context(conversation, part))?;
        if prompt.is_empty() {
            conversation.tell(recorder, Author::Runner, prompt::GO_ON.to_owned())?;
        } else {
            let submitted = self.hooks().fire(Occasion::UserPromptSubmit { prompt: &prompt }).await?;
            if submitted.block.is_some() {
                return Err(Ending::Blocked("a UserPromptSubmit hook refused the prompt".to_owned()));
            }
            context.extend(submitted.context);
            // Models act more surely on a task that comes after its material.
            if !resumed {
                self.orient(conversation, &prompt).await?;
            }
            conversation.tell(recorder, Author::Operator, prompt)?;
        }
        for text in context {
            conversation.tell(recorder, Author::Runner, hooks::as_message(&text))?;
        }
        Ok(())
    }
}
