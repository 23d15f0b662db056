//! Buttons, which say so when the user's role cannot use them.

use std::sync::Arc;

use gpuward_protocol::api::Role;

use super::confirm::{Confirmation, Question};
use crate::data::{Client, Failure, Operation};
use crate::prelude::*;

/// Says why a control cannot be used, if the user's role is the reason.
pub fn role_note(role: Role) -> Option<AnyView> {
    let allowed = Client::current().has_role(role);
    (!allowed).then(|| view! { <small>{format!("Needs the {role} role")}</small> })
}

pub struct Button {
    label: &'static str,
    class: Option<&'static str>,
    testid: Option<&'static str>,
    role: Role,
    operation: Option<Operation>,
    is_blocked: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Button {
    pub fn new(label: &'static str) -> Self {
        Self { label, class: None, testid: None, role: Role::Viewer, operation: None, is_blocked: None }
    }

    /// `primary`, `danger` or `quiet`.
    pub fn class(self, class: &'static str) -> Self {
        Self { class: Some(class), ..self }
    }

    pub fn testid(self, testid: &'static str) -> Self {
        Self { testid: Some(testid), ..self }
    }

    /// For a lower role it is disabled, with the reason beside it.
    pub fn needs(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// It looks busy while this runs.
    pub fn running(self, operation: Operation) -> Self {
        Self { operation: Some(operation), ..self }
    }

    pub fn disabled_if(self, is_blocked: impl Fn() -> bool + Send + 'static) -> Self {
        Self { is_blocked: Some(Box::new(is_blocked)), ..self }
    }

    pub fn on_click(self, action: impl Fn() + Send + 'static) -> AnyView {
        self.view(Box::new(action))
    }

    fn view(self, action: Box<dyn Fn() + Send>) -> AnyView {
        let Self { label, class, testid, role, operation, is_blocked } = self;
        let refusal = if role > Role::Viewer { role_note(role) } else { None };
        let is_refused = refusal.is_some();
        let button = view! {
            <button
                type="button"
                class=class
                data-testid=testid
                disabled=move || is_refused || is_blocked.as_ref().is_some_and(|is_blocked| is_blocked())
                aria-busy=move || operation?.busy.get().then_some("true")
                on:click=move |_| action()
            >
                {label}
            </button>
        };
        if is_refused {
            view! { <span class="controls">{button}{refusal}</span> }
        } else {
            button
        }
    }
}

/// A button for something that cannot be undone, which asks first.
pub struct Destructive {
    pub label: &'static str,
    pub role: Role,
    /// Names what will be affected, and how.
    pub question: String,
    pub operation: Operation,
}

impl Destructive {
    pub fn deleting(self, path: String) -> AnyView {
        self.sending(path, Client::delete)
    }

    /// It stops at the first refusal, so the rows that are left stay selected.
    pub fn deleting_each(self, paths: Vec<String>) -> AnyView {
        let operation = self.operation;
        self.calling(Arc::new(move || {
            let paths = paths.clone();
            operation.run(|client| async move {
                for path in paths {
                    client.delete(path).await?;
                }
                Ok(())
            });
        }))
    }

    pub fn posting(self, path: String) -> AnyView {
        self.sending(path, Client::command)
    }

    fn sending<F>(
        self,
        path: String,
        request: impl Fn(Client, String) -> F + Send + Sync + 'static,
    ) -> AnyView
    where
        F: Future<Output = Result<(), Failure>> + 'static,
    {
        let operation = self.operation;
        self.calling(Arc::new(move || operation.run(|client| request(client, path.clone()))))
    }

    pub fn calling(self, proceed: Arc<dyn Fn() + Send + Sync>) -> AnyView {
        let confirmation = Confirmation::current();
        let question = Question { text: self.question, verb: self.label, proceed };
        let button = Button::new(self.label).needs(self.role).running(self.operation);
        button.on_click(move || confirmation.ask(question.clone()))
    }
}
